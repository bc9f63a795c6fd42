events:
  file: events.csv
notes:
  file: notes.csv
stays:
  file: stays.csv
  static:
  - age
  - sex
timezone: Asia/Shanghai
