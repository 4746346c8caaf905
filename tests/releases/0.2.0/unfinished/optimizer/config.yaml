# lightning.pytorch==2.6.6
seed_everything: 0
trainer:
  accelerator: cpu
  strategy: auto
  devices: auto
  num_nodes: 1
  precision: 64-true
  logger: null
  callbacks: null
  fast_dev_run: false
  max_epochs: 4
  min_epochs: null
  max_steps: -1
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: 1
  num_sanity_val_steps: 0
  log_every_n_steps: 1
  enable_checkpointing: null
  enable_progress_bar: false
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: true
  use_distributed_sampler: true
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: runs
  enable_autolog_hparams: true
  model_registry: null
model:
  class_path: lightning_rvsml.DeepRVSML
  init_args:
    encoder:
      class_path: lightning_rvsml.MLPEncoder
      init_args:
        width: 4
        depth: 1
        batch_norm: true
        l2_normalize: true
    measure:
      class_path: lightning_rvsml.DTW
      init_args:
        window: null
        max_run: null
        strict: false
    virtual:
      class_path: lightning_rvsml.TemporalStructure
      init_args:
        length: 4
    lr: 0.002
    weight_decay: 0.01
    frame_fraction: 1.0
    start: diagonal
    refresh_every: 1
    normalize: standardize
    keep_gallery: true
    k: 1
data:
  class_path: lightning_rvsml.data.FileDataModule
  init_args:
    batch_size: 5
    val_fraction: 0.0
    val_gallery_size: 1000
    seed: 0
    num_workers: 0
    persistent_workers: false
    unseen_classes: null
    unseen_from: null
    descriptions: null
    word_vectors: null
    train: train.csv
    val: null
    test: test.csv
    predict: null
    id_column: id
    label_column: label
    time_column: time
    group_column: group
    features: null
    interpolate: false
    decimal: null
    time_format: null
    header: null
    layout: null
    path_pattern: null
    ignore_columns: null
    ignore_files: null
    channels_first: null
    cut_events: false
    events: null
    background: null
ckpt_path: null
optimizer:
  class_path: torch.optim.SGD
  init_args:
    lr: 0.05
    momentum: 0.9
    dampening: 0.0
    weight_decay: 0.0
    nesterov: false
    maximize: false
    foreach: null
    differentiable: false
    fused: null
lr_scheduler:
  class_path: torch.optim.lr_scheduler.ExponentialLR
  init_args:
    gamma: 0.9
    last_epoch: -1
