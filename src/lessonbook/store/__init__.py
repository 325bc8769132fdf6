"""One SQLAlchemy Core store for SQLite and PostgreSQL."""

from lessonbook.store.conversations import ConversationStore
from lessonbook.store.database import Database
from lessonbook.store.digests import DigestStore
from lessonbook.store.lessons import LessonStore
from lessonbook.store.migrations import migrate
from lessonbook.store.parts import PartStore
from lessonbook.store.reflections import ReflectionStore
from lessonbook.store.runs import RunStore, SerializedRun, StoredRun
from lessonbook.store.scopes import ScopeStore
from lessonbook.store.search import RunSearch
from lessonbook.store.vectors import VectorStore

__all__ = ["SerializedRun", "Store", "StoredRun"]


class Store(Database):
    """A database with its tables. Methods that take `conn` belong inside `with store.write(scope) as conn`."""

    def __init__(self, location: str) -> None:
        super().__init__(location)
        try:
            migrate(self)
        except BaseException:
            self.close()
            raise
        self.scopes = ScopeStore(self)
        self.parts = PartStore(self)
        self.conversations = ConversationStore(self)
        self.runs = RunStore(self, self.scopes, self.parts, self.conversations)
        self.search = RunSearch(self, self.runs)
        self.digests = DigestStore(self)
        self.lessons = LessonStore(self, self.scopes)
        self.vectors = VectorStore(self)
        self.reflections = ReflectionStore(self)

    def scrub(self) -> None:
        self.search.scrub()
        super().scrub()
