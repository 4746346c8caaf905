# Recognise five actions from their descriptions, with the paper's encoder. The other split is
# --data.unseen_classes furthest.
model:
  class_path: DeepRVSML
  init_args:
    encoder:
      class_path: WindowedEncoder
      init_args:
        width: 1024
        depth: 3
    measure:
      class_path: Sinkhorn
      init_args:
        reg: 1.0
    virtual:
      class_path: Semantic
      init_args:
        center: true
    start: uniform
    refresh_every: 2
data:
  init_args:
    unseen_classes: nearest
    batch_size: 64
    val_fraction: 0.02
trainer:
  max_epochs: 20
  callbacks:
    - class_path: lightning_rvsml.callbacks.WordAlignment
