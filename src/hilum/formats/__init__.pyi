from .annotations.dataset import open_dataset as open_dataset
from .annotations.nodules import find_nodule_labels as find_nodule_labels
from .annotations.scans import find_labelled_scans as find_labelled_scans
from .studies import find_studies as find_studies
from .studies import read_scan as read_scan
from .video.sources import find_videos as find_videos
from .volumes import read_volume as read_volume
