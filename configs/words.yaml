# Spoken words, from one example of each: rvsml run --config words --data.train WAV_FOLDERS
model:
  class_path: WhitenedDistance
  init_args:
    front:
      - class_path: Pretrained
        init_args:
          name: openai/whisper-tiny
          layer: [3, 4]
folds: auto
