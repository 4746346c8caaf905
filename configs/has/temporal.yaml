# The temporal model with one stage per class, which suits 95 classes.
model:
  class_path: TemporalRVSML
  init_args:
    virtual:
      class_path: TemporalStructure
      init_args:
        length: 1
    augmentation:
      fit_to_data: false
      offset: 0.3
