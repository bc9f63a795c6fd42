# Which of eICU's measurements make which variable. A variable has the unit and the range of MIMIC's of that name.

# For each wide table, its columns.
columns:
  patient: {admissionheight: height, admissionweight: weight, hospitaladmitoffset: days_before_unit}
  vitalPeriodic:
    temperature: temperature
    sao2: oxygen_saturation
    heartrate: heart_rate
    respiration: respiratory_rate
    systemicsystolic: systolic_pressure
    systemicdiastolic: diastolic_pressure
    systemicmean: mean_pressure
  vitalAperiodic:
    noninvasivesystolic: systolic_pressure
    noninvasivediastolic: diastolic_pressure
    noninvasivemean: mean_pressure
  apacheApsVar:
    intubated: intubated
    vent: ventilated
    dialysis: dialysis
    eyes: gcs_eye
    motor: gcs_motor
    verbal: gcs_verbal
    urine: first_day_urine
    wbc: white_cells
    temperature: temperature
    respiratoryrate: respiratory_rate
    sodium: sodium
    heartrate: heart_rate
    meanbp: mean_pressure
    ph: ph
    hematocrit: hematocrit
    creatinine: creatinine
    albumin: albumin
    pao2: po2
    pco2: pco2
    bun: urea_nitrogen
    glucose: glucose
    bilirubin: bilirubin
    fio2: fio2

# For each long table, its names.
names:
  lab:
    albumin: albumin
    alkaline phos.: alkaline_phosphatase
    ALT (SGPT): alt
    anion gap: anion_gap
    AST (SGOT): ast
    Base Excess: base_excess
    bedside glucose: glucose
    bicarbonate: bicarbonate
    BUN: urea_nitrogen
    calcium: calcium
    chloride: chloride
    CPK: creatine_kinase
    creatinine: creatinine
    FiO2: fio2
    glucose: glucose
    HCO3: bicarbonate
    Hct: hematocrit
    Hgb: hemoglobin
    lactate: lactate
    -lymphs: lymphocytes
    magnesium: magnesium
    O2 Sat (%): oxygen_saturation
    paCO2: pco2
    paO2: po2
    pH: ph
    phosphate: phosphate
    platelets x 1000: platelets
    -polys: neutrophils
    potassium: potassium
    PT - INR: inr
    PTT: ptt
    RDW: rdw
    sodium: sodium
    total bilirubin: bilirubin
    troponin - T: troponin_t
    WBC x 1000: white_cells
  nurseCharting:
    Heart Rate: heart_rate
    Respiratory Rate: respiratory_rate
    O2 Saturation: oxygen_saturation
    Temperature (C): temperature  # Temperature (F) is its calculated twin
    Non-Invasive BP Systolic: systolic_pressure
    Non-Invasive BP Diastolic: diastolic_pressure
    Non-Invasive BP Mean: mean_pressure
    Invasive BP Systolic: systolic_pressure
    Invasive BP Diastolic: diastolic_pressure
    Invasive BP Mean: mean_pressure
    GCS Total: gcs_total
    Eyes: gcs_eye
    Motor: gcs_motor
    Verbal: gcs_verbal
  respiratoryCharting:
    FiO2: fio2
    FIO2 (%): fio2
    Set Fraction of Inspired Oxygen (FIO2): fio2
    O2 Percentage: fio2
    RR (patient): respiratory_rate
    Total RR: respiratory_rate
    SaO2: oxygen_saturation
    PEEP: peep
    PEEP/CPAP: peep
    Tidal Volume (set): tidal_volume
    LPM O2: oxygen_flow
    Oxygen Flow Rate: oxygen_flow

# The number that a table writes for a missing value.
missing: {apacheApsVar: -1}

# The variables that MIMIC's table does not have.
variables:
  days_before_unit: {unit: d, range: [0, 1000]}
  dialysis: {range: [0, 1]}
  first_day_urine: {unit: mL, range: [0, 30000]}
  oxygen_flow: {unit: L/min, range: [0, 80]}
  peep: {unit: cmH2O, range: [0, 40]}
  tidal_volume: {unit: mL, range: [50, 2000]}
  ventilated: {range: [0, 1]}
