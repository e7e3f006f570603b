"""One module for each distribution, and the registry that names them."""

from bayesdsl.families.base import Feature
from bayesdsl.families.bernoulli import Bernoulli
from bayesdsl.families.binned import Binned
from bayesdsl.families.categorical import Categorical
from bayesdsl.families.gaussian import Gaussian, Lognormal
from bayesdsl.families.poisson import Poisson
from bayesdsl.families.text import MultinomialText

__all__ = ["FAMILIES", "Feature"]

FAMILIES: dict[str, type[Feature]] = {
    "bernoulli": Bernoulli,
    "categorical": Categorical,
    "gaussian": Gaussian,
    "multinomial-text": MultinomialText,
    "binned": Binned,
    "poisson": Poisson,
    "lognormal": Lognormal,
}
