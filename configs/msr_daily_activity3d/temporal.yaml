# The temporal model on skeletons that are mirrored at random.
model:
  class_path: TemporalRVSML
  init_args:
    measure:
      class_path: OPW
    augmentation:
      fit_to_data: false
      offset: 0.5
      mirror: [0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 16, 17, 18, 19, 12, 13, 14, 15]
data:
  init_args:
    features: [joints]
trainer:
  max_epochs: 200
