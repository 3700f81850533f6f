"""Pipelines of scikit-learn, XGBoost and LightGBM, trained on synthetic data, as ONNX."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnxmltools
from lightgbm import LGBMClassifier, LGBMRegressor
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn import compose, datasets, ensemble, impute, linear_model, preprocessing, svm
from sklearn.decomposition import PCA
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBClassifier, XGBRegressor

FEATURES, TRAINING_ROWS, TEST_ROWS = 20, 2000, 10_000
NAMES = np.array(["cat", "dog", "émeu", 'a "fox"'])


@dataclass
class Trained:
    name: str
    estimator: Any
    model: onnx.ModelProto
    rows: np.ndarray  # None of them was trained on.
    is_forest: bool  # Of 100 trees, or of 100 rounds of boosting.


def data(kind: str) -> tuple[np.ndarray, np.ndarray]:
    """`kind` has the words "binary", "classes", "names" or "values", and "missing" or "coded"."""
    count, words = TRAINING_ROWS + TEST_ROWS, kind.split()
    if "values" in words:
        x, y = datasets.make_friedman1(count, FEATURES, noise=0.5, random_state=0)
    else:
        classes = 2 if "binary" in words else len(NAMES)
        x, y = datasets.make_classification(
            count, FEATURES, n_informative=8, n_classes=classes, random_state=0
        )
    if "coded" in words:
        x[:, :2] = np.floor(np.abs(x[:, :2]) * 5) % 6
    if "missing" in words:
        x[np.random.default_rng(0).random(x.shape) < 0.1] = np.nan
    return x.astype(np.float32), NAMES[y] if "names" in words else y


def export(estimator: Any, x: np.ndarray) -> onnx.ModelProto:
    inputs = [("X", FloatTensorType([None, FEATURES]))]
    if isinstance(estimator, XGBClassifier | XGBRegressor):
        model = onnxmltools.convert_xgboost(estimator, initial_types=inputs)
    elif isinstance(estimator, LGBMClassifier | LGBMRegressor):
        model = onnxmltools.convert_lightgbm(estimator, initial_types=inputs)
    else:
        model = to_onnx(estimator, x[:1], target_opset={"": 17, "ai.onnx.ml": 3})
    assert isinstance(model, onnx.ModelProto)
    return model


SEEDED: dict[str, Any] = {"random_state": 0}
BOOSTED: dict[str, Any] = {"n_estimators": 100, "n_jobs": 1, **SEEDED}


def scaled(last: Any) -> Any:
    return make_pipeline(preprocessing.StandardScaler(), last)


FORESTS: dict[str, tuple[str, Callable[[], Any]]] = {
    "random-forest": ("names", lambda: ensemble.RandomForestClassifier(**SEEDED)),
    "random-forest-binary": ("binary", lambda: ensemble.RandomForestClassifier(**SEEDED)),
    "random-forest-regressor": (
        "values",
        lambda: ensemble.RandomForestRegressor(max_features=0.3, **SEEDED),
    ),
    "extra-trees": ("classes", lambda: ensemble.ExtraTreesClassifier(**SEEDED)),
    "gradient-boosting": (
        "binary",
        lambda: ensemble.GradientBoostingClassifier(max_features=0.3, **SEEDED),
    ),
    "xgboost-binary": ("binary missing", lambda: XGBClassifier(**BOOSTED)),
    "xgboost-classes": ("classes", lambda: XGBClassifier(**BOOSTED)),
    "xgboost-regressor": ("values", lambda: XGBRegressor(**BOOSTED)),
    "lightgbm-binary": ("binary missing", lambda: LGBMClassifier(verbose=-1, **BOOSTED)),
    "lightgbm-classes": ("names", lambda: LGBMClassifier(verbose=-1, **BOOSTED)),
    "lightgbm-regressor": ("values", lambda: LGBMRegressor(verbose=-1, **BOOSTED)),
}

OTHERS: dict[str, tuple[str, Callable[[], Any]]] = {
    "imputed-logistic-regression": (
        "names missing",
        lambda: make_pipeline(impute.SimpleImputer(), scaled(linear_model.LogisticRegression())),
    ),
    "one-hot-ridge": (
        "values coded",
        lambda: make_pipeline(
            compose.make_column_transformer(
                (preprocessing.OneHotEncoder(handle_unknown="ignore"), [0, 1]),
                (preprocessing.MinMaxScaler(), list(range(2, FEATURES))),
            ),
            linear_model.Ridge(),
        ),
    ),
    "normalized-logistic-regression": (
        "binary",
        lambda: make_pipeline(preprocessing.Normalizer(), linear_model.LogisticRegression()),
    ),
    "svc-probabilities": ("names", lambda: scaled(svm.SVC(probability=True, **SEEDED))),
    "svc-polynomial": ("binary", lambda: scaled(svm.SVC(kernel="poly"))),
    "svr": ("values", lambda: scaled(svm.SVR())),
    "perceptron": ("names", lambda: scaled(MLPClassifier((16,), max_iter=30, **SEEDED))),
    "pca-naive-bayes": ("names", lambda: make_pipeline(PCA(8), GaussianNB())),
    "neighbours": ("classes", KNeighborsClassifier),
    "binarized-tree": (
        "values",
        lambda: make_pipeline(
            preprocessing.Binarizer(threshold=0.5), DecisionTreeRegressor(**SEEDED)
        ),
    ),
    "lightgbm-categories": (
        "values coded",
        lambda: LGBMRegressor(n_estimators=20, n_jobs=1, verbose=-1, categorical_column=[0, 1]),
    ),
}


def trained(names: list[str]) -> Iterator[Trained]:
    recipes = FORESTS | OTHERS
    for name in names or recipes:
        kind, make = recipes[name]
        x, y = data(kind)
        estimator = make().fit(x[:TRAINING_ROWS], y[:TRAINING_ROWS])
        yield Trained(name, estimator, export(estimator, x), x[TRAINING_ROWS:], name in FORESTS)
