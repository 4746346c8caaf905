# The temporal model on skeletons that are turned at random.
model:
  class_path: TemporalRVSML
  init_args:
    augmentation:
      rotation: 20
      offset: 0.5
data:
  init_args:
    features: [joints]
    origin: first_hip
