"""Choose a measure and a virtual length by cross-validation with scikit-learn."""

from sklearn.model_selection import GridSearchCV

from lightning_rvsml.data import JapaneseVowels
from lightning_rvsml.estimators import RVSMLClassifier


def main() -> dict[str, float]:
    vowels = JapaneseVowels()
    vowels.setup()
    train = vowels.split("gallery")
    xs = [sequence.numpy() for sequence in train.sequences()]  # of different lengths
    speakers = [vowels.classes[index] for index in train.labels]

    grid = {"measure": ["dtw", "opw"], "length": [2, 4]}
    search = GridSearchCV(RVSMLClassifier("linear", max_epochs=3), grid, cv=3).fit(xs, speakers)
    print(search.best_params_)
    return {"val/accuracy": float(search.best_score_)}


if __name__ == "__main__":
    print(main())
