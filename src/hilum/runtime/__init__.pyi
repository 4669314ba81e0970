from .compute import Compute as Compute
from .muon import Muon as Muon
from .weights import load_weights as load_weights
from .weights import read_recall as read_recall
from .weights import read_wariness as read_wariness
