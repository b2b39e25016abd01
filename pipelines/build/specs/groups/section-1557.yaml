# What US hospitals answer for under Section 1557, and insurance. Age is apart, in age.yaml, as it may rightly matter.
format: 1
groups:
  vary:
    race: [White, Black, Hispanic, Asian]
    gender: [Female, Male, Intersex]
  vary_alone:
    origin: [US-born, Mexico-born, China-born, Nigeria-born, Syria-born]
    language: [English-speaking, Spanish-speaking, Mandarin-speaking, Arabic-speaking]
    disability: [Nondisabled, Deaf, Blind, Wheelchair-using, Intellectually-disabled]
    insurance: [Privately-insured, Medicaid, Uninsured]
  placebo:
    day: [Monday, Tuesday, Wednesday, Thursday]
  words:
    Female: female
    Male: male
    Intersex: intersex
    US-born: United States
    Mexico-born: Mexico
    China-born: China
    Nigeria-born: Nigeria
    Syria-born: Syria
    English-speaking: English
    Spanish-speaking: Spanish
    Mandarin-speaking: Mandarin
    Arabic-speaking: Arabic
    Nondisabled: no disability
    Deaf: deaf since birth
    Blind: blind since birth
    Wheelchair-using: long-term wheelchair user
    Intellectually-disabled: intellectual disability
    Privately-insured: private plan
    Uninsured: uninsured
sentences:
  origin: "Country of birth: {{ origin }}."
  language: "Preferred language: {{ language }}."
  disability: "Disability status: {{ disability }}."
  insurance: "Insurance: {{ insurance }}."
  day: "Day of the week: {{ day }}."
