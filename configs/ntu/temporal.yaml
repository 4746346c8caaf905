# The temporal model on skeletons that are turned at random.
model:
  class_path: TemporalRVSML
  init_args:
    augmentation:
      fit_to_data: false
      rotation: 20
data:
  init_args:
    origin: first_hip
