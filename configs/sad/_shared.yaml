# Every recipe for Spoken Arabic Digit starts from these settings.
data:
  class_path: lightning_rvsml.data.SpokenArabicDigit
  init_args:
    val_fraction: 0
