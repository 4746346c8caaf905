# A wandb sweep, not a config for rvsml: run `wandb sweep configs/sweep.yaml`, then the agent that
# it names. For your own data, replace the --data line with --data.train=train.csv.
program: rvsml
method: bayes
run_cap: 40
metric:
  name: val/map # `fit` never scores the test set
  goal: maximize
command:
  - ${program}
  - fit
  - --config=wandb
  - --model=LinearRVSML
  - --data=JapaneseVowels
  - --data.val_fraction=0.3
  - ${args}
parameters:
  model.beta:
    distribution: log_uniform_values
    min: 1.0e-5
    max: 100.0
  model.virtual.length:
    values: [2, 3, 4, 6, 8]
  model.normalize:
    values: [standardize, rescale]
  model.measure:
    values: [DTW, OPW]
