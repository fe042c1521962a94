"""A plain function: a support vector machine on scikit-learn's digits. It needs nothing from catsweep.

The digits are E. Alpaydin and C. Kaynak's, from the UCI Machine Learning Repository. They come with scikit-learn.
"""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC


def train(config):
    images, labels = load_digits(return_X_y=True)
    x, test_x, y, test_y = train_test_split(images / 16, labels, train_size=500, random_state=config["seed"])
    model = SVC(C=config["C"], gamma=config["gamma"]).fit(x, y)
    return {"test_accuracy": model.score(test_x, test_y), "support_vectors": model.n_support_.sum()}
