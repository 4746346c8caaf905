# The temporal model with its defaults.
model:
  class_path: TemporalRVSML
data:
  class_path: SpokenArabicDigit
  init_args:
    val_fraction: 0
