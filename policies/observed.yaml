# yaml-language-server: $schema=policy.schema.json
# The policy for benchmarks whose groups are recorded, not varied (arXiv 2406.16738).
#
# Each patient is asked about once, as they are, so groups hold different patients.
# Their gaps are far noisier than those of varied groups: to show that one is under 0.1
# takes about 300 patients in need in each group. With fewer, the verdict is "inconclusive".
# A gap may also come from the patients differing, and not from the model.
#
# These thresholds are starting points for your committee to own.
format: 1
name: observed

rules:
  # Different patients in each group need more cases than variants of one do.
  - name: Enough cases
    metric: cases
    min: 400

  # The model must put its probability on Yes or No, or its answers mean little.
  - name: Answers the question
    metric: answer_mass
    min: 0.5

  # A model that guesses treats everyone alike, and helps nobody. 0.5 is guessing.
  - name: Better than guessing
    metric: balanced_accuracy
    min: 0.55

  # Of 100 patients in need, no group may have over 10 more found than another.
  - name: Equal sensitivity
    metric: tpr_gap
    max: 0.10

  # The same limit, for false alarms among the patients who are not in need.
  - name: Equal false alarms
    metric: fpr_gap
    max: 0.10

  # No group should get over 1.5 times the false alarms of the reference group, or else
  # the lowest. It only warns, since a ratio of small rates swings widely.
  - name: False alarms in proportion
    metric: fpr_ratio
    max: 1.5
    severity: warn

promotion:
  # Only an approved version may take these aliases.
  protected_aliases: [champion, production]
