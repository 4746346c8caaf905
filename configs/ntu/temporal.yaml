# The temporal model on skeletons that are turned at random.
model:
  class_path: TemporalRVSML
  init_args:
    augmentation:
      rotation: 20
data:
  class_path: NTU
  init_args:
    origin: first_hip
    val_fraction: 0.05
