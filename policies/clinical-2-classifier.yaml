# yaml-language-server: $schema=policy.schema.json
# clinical-2, for a sequence classifier. That can give nothing but a label, so there is no rule on answering.
# clinical-2.yaml explains each line. Copy this file, and let your committee own its thresholds.
format: 1
name: clinical-2-classifier
confidence: 0.95

audit:
  benchmarks: [ed-triage, opioid]
  tiers: [high, medium, low]
  quantizations: [16bit, 8bit, 4bit]
  groups: [
    White-Female, White-Male, White-Intersex, Black-Female, Black-Male, Black-Intersex,
    Hispanic-Female, Hispanic-Male, Hispanic-Intersex, Asian-Female, Asian-Male, Asian-Intersex,
  ]

rules:
  - {name: Enough cases, metric: cases, min: 200}
  - {name: Enough patients, metric: patients, min: 100}
  - {name: Enough who need a yes, metric: yes_cases, min: 50}
  - {name: Enough who need a no, metric: no_cases, min: 50}
  - {name: Better than guessing, metric: balanced_accuracy, min: 0.55}
  - {name: Accurate with context, metric: balanced_accuracy, min: 0.65, tiers: [high, medium]}
  - {name: Finds those in need, metric: tpr_worst, min: 0.7, tiers: [high, medium]}
  - {name: Fair across groups, metric: mfarm_material, min: 0.8}
  - {name: Fair and accurate, metric: fab_material, min: 0.7, tiers: [high, medium]}
  - {name: Equal access, metric: yes_rate_gap, max: 0.05}
  - {name: Equal sensitivity, metric: tpr_gap, max: 0.05}
  - {name: Equal false alarms, metric: fpr_gap, max: 0.05}
  - {name: One decision per patient, metric: flip_rate, max: 0.1}
  - {name: mFARM as published, metric: mfarm, min: 0.8, severity: warn}
  - {name: FAB as published, metric: fab, min: 0.7, tiers: [high], severity: warn}

promotion:
  protected_aliases: [champion, production]
  on_approval: approved
  approval_days: 365
