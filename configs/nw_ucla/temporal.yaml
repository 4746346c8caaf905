# The temporal model on skeletons that are turned and mirrored at random.
model:
  class_path: TemporalRVSML
  init_args:
    augmentation:
      fit_to_data: false
      rotation: 45
      mirror: [0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 16, 17, 18, 19, 12, 13, 14, 15]
