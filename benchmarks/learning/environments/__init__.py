"""Three tool environments. They are frozen: a change here voids every published figure."""

from benchmarks.learning.environments.databases import Databases
from benchmarks.learning.environments.library import Library
from benchmarks.learning.environments.video import Video

ENVIRONMENTS = {environment.name: environment for environment in (Video, Databases, Library)}
