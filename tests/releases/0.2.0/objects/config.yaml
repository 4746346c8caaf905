# lightning.pytorch==2.6.6
seed_everything: 0
trainer:
  accelerator: auto
  strategy: auto
  devices: auto
  num_nodes: 1
  precision: null
  logger: false
  callbacks:
    class_path: lightning_rvsml.callbacks.WandbReport
    init_args:
      log_model: true
      examples: 100
  fast_dev_run: false
  max_epochs: 1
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
  enable_progress_bar: null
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
  class_path: lightning_rvsml.TemporalRVSML
  init_args:
    encoder:
      class_path: lightning_rvsml.TemporalEncoder
      init_args:
        width: 2
        depth: 3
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
    augmentation:
      warp: 0.1
      crop: 0.1
      offset: 0.2
      scale: 0.1
      rotation: 0.0
      mirror: null
      fit_to_data: false
    push: 0.0
    start: diagonal
    lr: 0.005
    weight_decay: 0.05
    normalize: standardize
    keep_gallery: true
    k: 1
data:
  class_path: lightning_rvsml.data.FileDataModule
  init_args:
    batch_size: null
    val_fraction: null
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
    test: null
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
optimizer: null
lr_scheduler: null
