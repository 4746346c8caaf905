# The temporal model, with an augmentation of fixed sizes.
model:
  class_path: TemporalRVSML
  init_args:
    augmentation:
      fit_to_data: false
