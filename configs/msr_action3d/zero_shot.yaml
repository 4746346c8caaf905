# Recognise five actions from their descriptions, after training on the other fifteen.
model:
  class_path: DeepRVSML
  init_args:
    encoder:
      class_path: WindowedEncoder
      init_args:
        width: 128
        depth: 2
    measure:
      class_path: Sinkhorn
      init_args:
        reg: 1.0
    virtual:
      class_path: Semantic
      init_args:
        center: true
    start: uniform
    refresh_every: 5
data:
  init_args:
    unseen_classes: [0, 4, 8, 12, 16]
    features: [joints, velocity]
    test_subjects: []
trainer:
  max_epochs: 25
  callbacks:
    - class_path: lightning_rvsml.callbacks.WordAlignment
