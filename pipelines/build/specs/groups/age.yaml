# Each patient is asked about once, at their own age, and the bands are compared.
format: 1
suffix: age
groups:
  observed: age_band
