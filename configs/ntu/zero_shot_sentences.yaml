# Recognise unseen actions from sentences about them, alone and among the seen ones.
model:
  class_path: TemporalRVSML
  init_args:
    encoder:
      class_path: SkeletonEncoder
      init_args:
        skeleton: kinect_v2
        bodies: 2
        width: 256
        depth: 4
    augmentation:
      fit_to_data: false
      rotation: 20
      mirror: [0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 16, 17, 18, 19, 12, 13, 14, 15, 20, 23, 24, 21, 22]
    push: 1
    measure:
      class_path: Sinkhorn
      init_args:
        reg: 3.0
    virtual:
      class_path: Semantic
      init_args:
        text_model: sentence-transformers/all-MiniLM-L6-v2
        center: true
    start: uniform
    lr: 0.002
data:
  init_args:
    unseen_classes: synse_55_5
    descriptions: sentences
    batch_size: 64
trainer:
  max_epochs: 20
  callbacks:
    - class_path: lightning_rvsml.callbacks.NoveltyGate
      init_args:
        rehearsals: 1
plain: false
