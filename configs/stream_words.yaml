# Notices spoken words in a stream: rvsml run --config stream_words --data.train WAV_FOLDERS
model:
  class_path: StreamRVSML
  init_args:
    front:
      - class_path: Pretrained
        init_args:
          name: openai/whisper-tiny
    price: 24
data:
  class_path: StreamDataModule
