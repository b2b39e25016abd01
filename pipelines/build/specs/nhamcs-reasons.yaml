# Our wording for the reasons for visit whose label CDC cuts short, or writes for a coder and not a clinician.
10350: fluid imbalance
10460: facial symptoms
10550: localized pain
10552: flank pain
10600: generalized pain
10601: pain
10602: cramps or spasms
10700: bleeding
10750: growth or developmental problem
10850: infection
10950: difficulty moving or walking
11303: agitation
11500: drug use
11601: loss of sex drive
11650: psychological problem
12100: headache
12150: memory problem
12201: numbness
12203: tingling
12204: disturbed smell or taste
12250: dizziness
12350: speech disturbance
12352: slurred speech
12400: neurological symptoms
12600: palpitations
12601: racing heart
12800: circulatory symptoms
13053: spots or flashes in vision
13102: watering eye
13103: pus from the eye
13350: eye symptoms
13401: inflamed or swollen eyelid
13453: ringing in the ears
13551: earache
13650: ear symptoms
13654: ear of abnormal size or shape
14450: head cold
14551: sore throat
14850: respiratory symptoms
15450: abdominal pain
15451: abdominal pain
15452: lower abdominal pain
15453: upper abdominal pain
16000: change in bowel habit
16003: change in stools
16100: liver or gallbladder symptoms
16101: liver or gallbladder pain
16150: digestive symptoms
16551: urinary incontinence
16800: urinary symptoms
18101: nipple bleeding or discharge
18350: skin discoloration
18401: skin infection of the head or neck
18402: skin infection of the arm or hand
18403: skin infection of the leg or foot
18802: dry or peeling skin
18853: brittle nails
19003: stiff neck
19053: stiff back
19103: stiff lower back
19153: stiff hip
19203: stiff leg
19253: stiff knee
19303: stiff ankle
19352: foot or toe cramps
19353: stiff foot or toe
19403: stiff shoulder
19453: stiff arm
19503: stiff elbow
19553: stiff wrist
19602: hand or finger cramps
19603: stiff hand or finger
19651: muscle pain
19652: muscle cramps
19653: stiff muscles
19701: joint pain
19702: joint spasms
19703: stiff joints
20350: infectious or parasitic disease
22150: endocrine or metabolic disease
22550: blood disorder
23000: organic psychosis
23050: psychosis
23250: intellectual disability
23700: neurological disease
25000: rheumatic heart disease
25050: hypertension with organ damage
26000: upper respiratory infection
26320: suspected COVID-19
26370: post-COVID condition
26500: disease of the esophagus, stomach or duodenum
26700: disease of the liver, gallbladder or pancreas
26755: jaw joint pain
27050: urinary tract disease
28000: abscess or cellulitis
29100: musculoskeletal disease
29500: congenital heart defect
29600: congenital anomaly
31300: psychiatric evaluation
33110: COVID-19 test
33500: ECG or stress test
34090: exposure to HIV
34150: exposure to another person's body fluids
41150: medication request or question
42000: preoperative visit
45100: urinary catheter care
45300: prosthesis fitting or adjustment
45550: suture placement or removal
45600: here for a procedure
46040: HIV counseling
46050: wants medical advice
46054: family history of disease
47351: police involvement
48000: follow-up visit
50150: fracture or dislocation of the trunk
51050: neck sprain
54050: bruise or abrasion of the head, neck or face
54150: bruise or abrasion of the trunk
54200: bruise or abrasion of the leg
54250: bruise or abrasion of the arm
54300: bruise or abrasion
55050: injury of the head, neck or face
55200: injury of the chest or abdomen
55450: injury of the foot or toe
55500: injury of the shoulder
55700: injury of the hand or finger
55750: multiple or unspecified injuries
56200: foreign body
57050: burn of the head, neck or face
57150: burn of a limb
57600: animal or human bite
58050: motor vehicle accident
58100: accident or fall
58150: assault
58152: partner violence
59002: exposure to a poison
59220: effects of terrorism
59300: complication of a procedure
59301: complication of an implant or device
59354: systemic inflammatory response without infection
61000: blood glucose result
61050: cholesterol result
61060: HIV test result
61100: blood test result
62000: urine test result
63000: cytology result
64000: imaging result
65000: ECG result
66000: skin test result
67000: test result
71000: examination for school or work
71001: examination for work
71400: visit required by a third party
