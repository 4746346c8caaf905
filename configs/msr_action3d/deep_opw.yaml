# Deep RVSML with OPW and the paper's encoder.
model:
  class_path: DeepRVSML
  init_args:
    encoder:
      class_path: MLPEncoder
      init_args:
        width: 1024
    measure:
      class_path: OPW
      init_args:
        lambda1: 50
        lambda2: 0.1
        sigma: 1
    virtual:
      class_path: TemporalStructure
      init_args:
        length: 4
    lr: 0.002
    frame_fraction: 0.25
    refresh_every: 10
data:
  init_args:
    features: [pair_directions]
    batch_size: 32
trainer:
  max_epochs: 30
