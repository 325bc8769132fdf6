import os

import pytest

import lessonbook

URL = os.environ.get("LESSONBOOK_TEST_LLM_URL")


@pytest.mark.skipif(not URL, reason="LESSONBOOK_TEST_LLM_URL does not name a model's server")
@pytest.mark.timeout(900)
def test_a_real_small_model_learns_from_feedback(location):
    with lessonbook.Lessonbook(location, llm="local", llm_url=URL, embedder=None, background=False) as book:
        for city, degrees in (("Oslo", 41), ("Lima", 68), ("Cairo", 95)):
            with book.run(f"How warm is it in {city}?", id=city) as run:
                run.step("get_weather", {"city": city}, result={"fahrenheit": degrees})
                run.finish(f"It is {degrees} degrees Fahrenheit.", success=False)
            book.feedback(city, note="Give temperatures in Celsius, not Fahrenheit.")
        result = book.reflect()
        lessons = book.lessons()
        print(result.metadata["llm"], *(f"{point.status}: {point.lesson}" for point in lessons), sep="\n")
        assert result.metadata["llm"]["errors"] == []
        assert result.metadata["llm"]["coverage"] == 1
        assert any("celsius" in point.lesson.lower() and point.evidence for point in lessons)
        assert book.reflect().metadata["llm"]["calls"] == 0
