# Add to any command: rvsml run --config sad/linear_dtw --config wandb
# Choose the project with WANDB_PROJECT or --trainer.logger.project. WANDB_MODE=offline needs no
# account.
trainer:
  logger:
    class_path: lightning.pytorch.loggers.WandbLogger
