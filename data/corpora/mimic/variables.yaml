# The variables that `chartfuse prepare mimic3` and `mimic4` read. To edit them, for either:
#   chartfuse draft mimic3 > variables.yaml
#   chartfuse prepare mimic3 FOLDER --variables variables.yaml --out STORE
#
# chart, lab, output: item ids in CHARTEVENTS (CareVue below 220000, MetaVision above), LABEVENTS and OUTPUTEVENTS.
#   MIMIC-IV has MetaVision's items only.
# convert: for items in another unit, value * factor + offset, as [factor] or [factor, offset].
# either_unit: items under which staff also enter the variable's other unit. A value that is plausible only in that unit
#   is converted from it.
# percent_above: a converted value above this is a percentage, and is divided by 100.
# words: numbers for text values, by how the text starts. The first that fits counts, and null means no value.
# range: the lowest and highest plausible value. Others are dropped and counted.
#
# The chart repeats lab results, and keeps a calculated twin beside a value. So where a variable has both chart and lab
# items, or converts some, equal values of one charttime count once.
# tolerance: how far apart a value and its rounded twin may be.
# separate: items of a bedside device, whose values are never copies.

# For rows that do not say when they became known, as none of MIMIC-III's labs and radiology reports do.
delays:
  lab: 2h  # from the specimen to the result
  report: 12h  # from a radiology exam to its report; also for any other note with a charttime and no storetime

variables:
  # The 17 variables of the benchmark of Harutyunyan and others (2019)
  capillary_refill_abnormal:
    {chart: [115, 3348, 8377, 223951, 224308], range: [0, 1], words: {normal: 0, brisk: 0, abnormal: 1, delayed: 1}}
  diastolic_pressure:
    {unit: mmHg, chart: [8368, 8440, 8441, 8502, 8555, 220051, 220180, 224643, 225310], range: [1, 300]}
  systolic_pressure:
    {unit: mmHg, chart: [51, 442, 455, 3313, 6701, 220050, 220179, 224167, 225309, 227243], range: [1, 375]}
  mean_pressure: {unit: mmHg, chart: [52, 456, 3312, 6702, 220052, 220181, 225312], range: [1, 330]}
  fio2: {unit: fraction, chart: [189, 190, 727, 3420, 3422, 223835], percent_above: 1, range: [0.2, 1]}
  gcs_eye: {chart: [184, 220739], range: [1, 4]}
  gcs_motor: {chart: [454, 223901], range: [1, 6]}
  gcs_verbal:  # both systems score a tube as 1, although the patient cannot be tested
    {chart: [723, 223900], words: {1.0 ET/Trach: null, 1 ET/Trach: null, No Response-ETT: null}, range: [1, 5]}
  gcs_total: {chart: [198], range: [3, 15]}  # MetaVision charts only the three parts
  glucose:
    unit: mg/dL
    chart: [807, 811, 1529, 3745, 220621, 225664, 226537]
    lab: [50809, 50931]
    separate: [807, 225664]
    range: [5, 2200]
  heart_rate: {unit: /min, chart: [211, 220045], range: [1, 350]}
  height:
    unit: cm
    chart: [920, 1394, 226707, 226730]
    convert: {920: 2.54, 1394: 2.54, 226707: 2.54}
    tolerance: 1.3
    range: [20, 250]
  oxygen_saturation:
    {unit: "%", chart: [646, 834, 220227, 220277], lab: [50817], separate: [646, 220277], range: [1, 100]}
  respiratory_rate: {unit: /min, chart: [615, 618, 3603, 220210, 224690], range: [1, 150]}
  temperature:
    unit: °C
    chart: [676, 678, 223761, 223762, 677, 679]
    convert: {678: &fahrenheit [0.555555556, -17.777777778], 679: *fahrenheit, 223761: *fahrenheit}
    either_unit: [676, 678, 223761, 223762]  # not the calculated 677 and 679: a zero would become 32 °C
    tolerance: 0.06
    range: [25, 45]
  weight:
    unit: kg
    chart: [762, 763, 3580, 3693, 224639, 226512, 226531]
    convert: {226531: 0.45359237}
    tolerance: 0.5
    range: [0.3, 450]
  ph: {chart: [780, 860, 1126, 4753, 220274, 223830], lab: [50820], range: [6.3, 8.4]}

  intubated:
    chart: [723, 223900]
    words: {1.0 ET/Trach: 1, 1 ET/Trach: 1, No Response-ETT: 1, "1.0": null, "": 0}  # a bare 1 could be either
    range: [0, 1]
  urine:
    unit: mL
    output: [40055, 40056, 40057, 40069, 40085, 40094, 40096, 40405, 40428, 40473, 40651, 40715, 43175,
             226557, 226558, 226559, 226560, 226561, 226563, 226564, 226565, 226567, 226584]
    range: [0, 5000]

  albumin: {unit: g/dL, lab: [50862], range: [0.5, 10]}
  alkaline_phosphatase: {unit: IU/L, lab: [50863], range: [1, 6000]}
  alt: {unit: IU/L, lab: [50861], range: [0, 30000]}
  anion_gap: {unit: mEq/L, lab: [50868], range: [-10, 70]}
  ast: {unit: IU/L, lab: [50878], range: [0, 40000]}
  base_excess: {unit: mEq/L, lab: [50802], range: [-45, 45]}
  bicarbonate: {unit: mEq/L, lab: [50803, 50882], range: [1, 66]}
  bilirubin: {unit: mg/dL, lab: [50885], range: [0, 90]}
  calcium: {unit: mg/dL, lab: [50893], range: [1, 30]}
  chloride: {unit: mEq/L, lab: [50806, 50902], range: [50, 180]}
  creatine_kinase: {unit: IU/L, lab: [50910], range: [0, 500000]}
  creatinine: {unit: mg/dL, lab: [50912, 52024], range: [0.05, 60]}
  hematocrit: {unit: "%", lab: [50810, 51221], range: [2, 80]}
  hemoglobin: {unit: g/dL, lab: [50811, 51222], range: [1, 28]}
  inr: {lab: [51237], range: [0.3, 50]}
  lactate: {unit: mmol/L, lab: [50813], range: [0.05, 40]}
  lymphocytes: {unit: "%", lab: [51244], range: [0, 100]}
  magnesium: {unit: mg/dL, lab: [50960], range: [0.1, 22]}
  neutrophils: {unit: "%", lab: [51256], range: [0, 100]}
  pco2: {unit: mmHg, lab: [50818], range: [5, 250]}
  phosphate: {unit: mg/dL, lab: [50970], range: [0.1, 35]}
  platelets: {unit: K/uL, lab: [51265], range: [1, 3000]}
  po2: {unit: mmHg, lab: [50821], range: [5, 800]}
  potassium: {unit: mEq/L, lab: [50822, 50971], range: [0.5, 15]}
  ptt: {unit: s, lab: [51275], range: [10, 200]}
  rdw: {unit: "%", lab: [51277], range: [8, 45]}
  sodium: {unit: mEq/L, lab: [50824, 50983], range: [80, 200]}
  troponin_t: {unit: ng/mL, lab: [51003], range: [0, 60]}
  urea_nitrogen: {unit: mg/dL, lab: [51006], range: [1, 300]}
  white_cells: {unit: K/uL, lab: [51300, 51301], range: [0, 900]}

# A prescription belongs to a class if one of these words is in its drug's name, and none of `ignored_drugs`.
medications:
  ace_inhibitor_or_arb: [captopril, enalapril, enalaprilat, lisinopril, ramipril, losartan, valsartan]
  antiarrhythmic: [amiodarone, digoxin, diltiazem]
  antibiotic: [ampicillin, azithromycin, aztreonam, cefazolin, cefepime, ceftazidime, ceftriaxone, ciprofloxacin,
               clindamycin, gentamicin, levofloxacin, linezolid, meropenem, metronidazole, piperacillin, vancomycin]
  anticoagulant: [argatroban, enoxaparin, heparin, warfarin]
  antiplatelet: [aspirin, clopidogrel, eptifibatide]
  beta_blocker: [atenolol, carvedilol, esmolol, labetalol, metoprolol, propranolol]
  corticosteroid: [dexamethasone, hydrocortisone, methylprednisolone, prednisone]
  diuretic: [bumetanide, chlorothiazide, furosemide, hydrochlorothiazide, spironolactone, torsemide]
  insulin: [insulin]
  opioid: [fentanyl, hydromorphone, morphine, oxycodone]
  sedative: [dexmedetomidine, lorazepam, midazolam, propofol]
  statin: [atorvastatin, pravastatin, rosuvastatin, simvastatin]
  vasopressor: [dobutamine, dopamine, epinephrine, milrinone, norepinephrine, phenylephrine, vasopressin]
ignored_drugs: [cream, flush, lidocaine, nasal, ointment, ophth, racemic]
