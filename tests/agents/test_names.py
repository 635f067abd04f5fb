import pytest

from decision.agents.names import Names


@pytest.mark.parametrize(
    ("text", "name", "named"),
    [
        ("Ask QA to check it", "QA", True),
        ("ask qa.", "QA", True),
        ("@QA, please", "QA", True),
        ("Fly to Qatar", "QA", False),
        ("Fly to Qatar, then ask QA", "QA", True),
        ("open qa_notes and QA2", "QA", False),
        ("the Code\n Reviewer's turn", "code reviewer", True),
        ("请QA检查一下", "QA", True),
        ("请ＱＡ检查一下", "QA", True),
        ("请让翻译助手处理", "翻译助手", True),
        ("请让翻译处理", "翻译助手", False),
        ("请让Java专家处理", "Java专家", True),
        ("请让RxJava专家处理", "Java专家", False),
        ("QAに頼む", "QA", True),
        ("QA에게 맡겨", "QA", True),
        ("Спроси редактора", "редактор", False),
        ("Спроси: Редактор", "редактор", True),
        ("Demande à René", "Ren", False),
        ("रामायण", "राम", False),
        ("ask the C++ expert", "C++", True),
        ("ask abc", "a.c", False),
        ("anything", " ", False),
    ],
)
def test_only_a_whole_name_counts(text, name, named):
    assert Names(["nobody", name]).any_in(text) is named
