# eICU as a hospital's export. A stay is a unit stay: it begins at the unit's admission, from which all offsets count,
# and ends when the patient leaves the hospital. A `file` is a table's name, in any letter case and any format.
stays:
  file: patient
  zero: admitted
  offsets: &minutes {unit: min, origin: admitted}
  columns:
    stay_id: patientunitstayid
    patient_id: uniquepid
    hospital: hospitalid
    unit: unittype
    discharged: hospitaldischargeoffset
    died: hospitaldischargestatus
    sex: gender
    admission_location: hospitaladmitsource
    unit_source: unitadmitsource
    unit_stay_type: unitstaytype
  # Not apacheadmissiondx: it has no time of entry, and admissionDx has the same diagnosis with one.
  static: [sex, age, ethnicity, unit, admission_location, unit_source, unit_stay_type]
  values:  # as MIMIC has them
    died: {Expired: 1, Alive: 0}
    age: {"> 89": 90}
    ethnicity: {Caucasian: white, African American: black/african american, Hispanic: hispanic or latino}

events:
  # Measurements. items.yaml says which of their columns or names are read.
  - file: patient
    columns: {stay_id: patientunitstayid}
    at: admitted
  - file: apacheApsVar  # the worst values of the first day
    columns: {stay_id: patientunitstayid}
    at: admitted
    delay: 24h
  - file: vitalPeriodic
    columns: {stay_id: patientunitstayid, time: observationoffset}
    offsets: *minutes
  - file: vitalAperiodic
    columns: {stay_id: patientunitstayid, time: observationoffset}
    offsets: *minutes
  - file: lab
    columns: {stay_id: patientunitstayid, time: labresultoffset, known: labresultrevisedoffset,
              name: labname, value: labresult}
    offsets: *minutes
  - file: nurseCharting
    columns: {stay_id: patientunitstayid, time: nursingchartoffset, known: nursingchartentryoffset,
              name: nursingchartcelltypevalname, value: nursingchartvalue}
    offsets: *minutes
  - file: respiratoryCharting
    columns: {stay_id: patientunitstayid, time: respchartoffset, known: respchartentryoffset,
              name: respchartvaluelabel, value: respchartvalue}
    offsets: *minutes

  # Events without a value. That an order was cancelled or stopped, or that a diagnosis was still active at discharge,
  # is known only later, and is not read.
  - file: medication
    columns: {stay_id: patientunitstayid, time: drugstartoffset, known: drugorderoffset,
              name: drughiclseqno, description: drugname}
    offsets: *minutes
    valueless: true
    prefix: "drug|"
  - file: diagnosis  # the problem list, whose offset is the time of entry
    columns: {stay_id: patientunitstayid, time: diagnosisoffset, name: diagnosisstring}
    offsets: *minutes
    valueless: true
    known_at: time
    prefix: "diagnosis|"
  - file: admissionDx
    columns: {stay_id: patientunitstayid, time: admitdxenteredoffset, name: admitdxpath}
    offsets: *minutes
    valueless: true
    known_at: time
  - file: pastHistory
    columns: {stay_id: patientunitstayid, time: pasthistoryoffset, known: pasthistoryenteredoffset,
              name: pasthistorypath}
    offsets: *minutes
    valueless: true
