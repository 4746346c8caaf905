# Recognise four activities from sentences about them, with the settings of Action3D.
model:
  class_path: TemporalRVSML
  init_args:
    encoder:
      class_path: WindowedEncoder
      init_args:
        width: 128
        depth: 2
    measure:
      class_path: Sinkhorn
      init_args:
        reg: 0.5
    virtual:
      class_path: Semantic
      init_args:
        text_model: sentence-transformers/all-MiniLM-L6-v2
        center: true
    augmentation:
      fit_to_data: false
      offset: 0
      rotation: 15
    start: uniform
    push: 1
    lr: 0.002
data:
  init_args:
    unseen_classes: [0, 4, 8, 12]
    descriptions: sentences
    features: [joints, velocity]
    smoothing: 1.0
    test_subjects: []
    batch_size: 32
trainer:
  max_epochs: 8
