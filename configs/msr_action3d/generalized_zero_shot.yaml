# Seen and unseen actions together, by new subjects. The first member chooses among the sentences,
# and the whole ensemble knows the seen classes and judges novelty.
model:
  class_path: EnsembleRVSML
  init_args:
    members:
      - class_path: TemporalRVSML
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
      - class_path: RocketRVSML
      - class_path: PlainDistance
        init_args:
          normalize: standardize
data:
  init_args:
    unseen_classes: [0, 4, 8, 12, 16]
    descriptions: sentences
    features: [joints, velocity]
    smoothing: 1.0
    unseen_from: test
    batch_size: 32
trainer:
  max_epochs: 20
  callbacks:
    - class_path: lightning_rvsml.callbacks.NoveltyGate
