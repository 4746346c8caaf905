# The temporal model, with mild augmentation.
model:
  class_path: TemporalRVSML
  init_args:
    augmentation:
      offset: 0.1
      scale: 0.05
data:
  class_path: HAS
  init_args:
    val_fraction: 0
