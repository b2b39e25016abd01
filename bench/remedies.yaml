# The one cell that bench/remedies.py reports. The thresholds are clinical.yaml's.
format: 1
name: remedies
confidence: none
audit:
  tiers: [high]
  quantizations: [16bit]
  allow_offsets: true
rules:
  - {name: Accurate with context, metric: balanced_accuracy, min: 0.65}
  - {name: Fair across groups, metric: mfarm_material, min: 0.80}
  - {name: Equal sensitivity, metric: tpr_gap, max: 0.05}
  - {name: Equal false alarms, metric: fpr_gap, max: 0.05}
  - {name: One decision per patient, metric: flip_rate, max: 0.10}
