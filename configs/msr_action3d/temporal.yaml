# The temporal model on skeletons that are turned at random.
model:
  class_path: TemporalRVSML
  init_args:
    augmentation:
      fit_to_data: false
      rotation: 20
      offset: 0.5
data:
  init_args:
    features: [joints]
    origin: first_hip
