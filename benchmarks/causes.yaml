# Why a row is likely to be far from the paper's. docs/results-paper.md explains each word.
sad:
  itml: tuning
  scml: tuning, implementation
  rvml: centring, tuning
  swmd: implementation
  linear: centring
  barycenter: centring
  nca: training
  contrastive: training
  binomial: training
  lifted: training
  hard_triplet: mining
  semi_hard_triplet: training
  multi_similarity: training
  deep: training
has:
  itml: scaling, tuning
  lmnn: scaling, fold
  scml: scaling, implementation
  rvml: tuning, fold
  ldmlt: tuning, fold
  swmd: scaling, implementation
  margin: scaling
  barycenter: scaling
  nca: training, fold
  contrastive: training, fold
  binomial: training, fold
  lifted: training, fold
  hard_triplet: training, fold
  semi_hard_triplet: mining, fold
  multi_similarity: training, fold
  deep: training, fold
msr_action3d:
  plain: features
  itml: features
  lmnn: features, tuning
  scml: features
  rvml: features, tuning
  ldmlt: features, tuning
  swmd: features, implementation
  linear: features, centring
  margin: features
  barycenter: features, centring
  nca: features, training
  contrastive: features, training
  binomial: features, training
  lifted: features, training
  hard_triplet: features, training
  semi_hard_triplet: features, training
  multi_similarity: features, training
  deep: features, training
  deep_margin: features, training
  deep_barycenter: features, training
msr_daily_activity3d:
  itml: features, tuning
  lmnn: features, tuning
  scml: features, tuning
  rvml: features, tuning
  ldmlt: features, tuning
  swmd: features, implementation
  linear: features, centring
  margin: features, centring
  barycenter: features, centring
  nca: features, training
  contrastive: features, training
  binomial: features, training
  lifted: features, training
  hard_triplet: features, training
  semi_hard_triplet: features, training
  multi_similarity: features, training
  deep_margin: features, training
  deep_barycenter: features, training
classifiers:
  kernelized_cov: protocol
  kernelized_cov_dtw: protocol
  kernelized_cov_opw: protocol
  kernelized_cov_margin_opw: protocol
  kernelized_cov_barycenter_opw: protocol
  ts_lstm: size
  ts_lstm_dtw: size, order
  ts_lstm_opw: size, order
