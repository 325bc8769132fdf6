import pytest

from lessonbook.defaults import DEFAULT_EMBEDDER
from lessonbook.recall import onnx_model
from lessonbook.recall.duplicates import is_duplicate
from lessonbook.recall.embedding import load_embedder

SAME = {
    "Load the order before refunding it.": [
        "Always load the order before issuing a refund",
        "Before you refund an order, load it.",
        "When refunding, load the order first.",
        "Fetch the order prior to any refund.",
        "First load the order, then refund it.",
        "Make sure the order is loaded before a refund.",
        "Refund only after loading the order.",
        "Don't forget to look up the order before refunding.",
    ],
    "Run SHOW TABLES before the first SELECT.": [
        "Before the first SELECT, run SHOW TABLES.",
        "Always call `SHOW TABLES` before your first SELECT",
    ],
    "List the tables before querying": [
        "List the tables first, then query.",
        "Before running a query, list the tables",
    ],
    "Pass amounts in cents, not dollars.": ["Amounts must be given in cents rather than dollars."],
    "List the tables before running a SELECT query.": ["Before you run a SELECT, list the tables."],
    "Set the timeout to 30 seconds for search calls.": ["Use a 30-second timeout for search calls."],
    "Retry at most 3 times.": ["Retry at most three times", "Retry no more than 3 times.", "Try again up to 3 times."],
    "Never delete the logs.": ["Do not delete logs", "Avoid removing the logs."],
    "退款之前先加载订单": [
        "请务必在退款前先加载订单。",
        "先加载订单，再退款",
        "加载订单之后再退款",
        "退款前，一定要先查询订单",
    ],
}
DIFFERENT = {
    "Load the order before refunding it.": [
        "Do not load the order before refunding it.",
        "Never load the order before refunding it.",
        "There is no need to load the order before refunding it.",
        "Load the order after refunding it.",
        "Refund the order before loading it.",
        "Before loading the order, refund it.",
        "Load the customer before refunding it.",
        "Load the order before cancelling it.",
        "Refund the order without loading it.",
        "Load the order and the invoice before refunding it.",
    ],
    "Retry at most 3 times.": ["Retry at most 5 times.", "Retry at least 3 times.", "Retry at most 3.5 times."],
    "Wait 30 seconds between calls": ["Wait 30 minutes between calls", "Wait 30 between calls"],
    "Use endpoint v1": ["Use endpoint v2"],
    "Call get_order before refund": ["Call get_orders before refund", "Call refund before get_order"],
    "Pass amounts in cents, not dollars.": ["Pass amounts in dollars, not cents."],
    "Convert dollars to cents": ["Convert cents to dollars"],
    "Set timeout to 5 and retries to 3": ["Set timeout to 3 and retries to 5"],
    "Set timeout=5, retries=3": ["Set timeout=3, retries=5"],
    "Escalate if amount > 50": ["Escalate if amount < 50"],
    "Sort the results in ascending order": ["Sort the results in descending order"],
    "Lock the account when fraud is reported": ["Unlock the account when fraud is reported"],
    "Copy the files from staging": ["Copy the files to staging"],
    "Turn the cache on": ["Turn the cache off", "Turn the cache"],
    "Use grep -i on the logs": ["Use grep -I on the logs", "Use awk -i on the logs"],
    "Use the query tool for orders": ["Use the run tool for orders", "Use the send tool for orders"],
    "Book flights to Paris in economy": ["Book flights to London in economy"],
    "Contact the customer by email about the delay": ["Contact the customer by phone about the delay"],
    "Call the customer about the delay": ["Write to the customer about the delay"],
    "Ask a manager before refunding orders": ["Ask a manager before refunding cancelled orders"],
    "Notify the owner and the admin": ["Notify the owner or the admin"],
    "If the build fails, restart the server": ["If the server fails, restart the build"],
    "退款之前先加载订单": ["退款之前不要加载订单", "加载订单之前先退款", "退款之后再加载订单", "退款之前先加载客户"],
    "最多重试三次": ["最多重试五次", "最少重试三次"],
    "把美元换成美分": ["把美分换成美元"],
}


def pairs(table):
    return [(lesson, other) for lesson, others in table.items() for other in others]


@pytest.fixture(params=["words", "model"])
def embed(request):
    if request.param == "words":
        return lambda texts: None
    if not onnx_model.find_files(DEFAULT_EMBEDDER):
        pytest.skip("the default model has not been downloaded")
    return load_embedder(DEFAULT_EMBEDDER).embed


@pytest.mark.parametrize(("lesson", "other"), pairs(SAME))
def test_fault_07_rewordings_say_the_same(lesson, other, embed):
    assert is_duplicate(lesson, other, embed)
    assert is_duplicate(other, lesson, embed)


@pytest.mark.parametrize(("lesson", "other"), pairs(DIFFERENT))
def test_fault_07_a_small_change_of_meaning_is_another_lesson(lesson, other, embed):
    assert not is_duplicate(lesson, other, embed)
    assert not is_duplicate(other, lesson, embed)
