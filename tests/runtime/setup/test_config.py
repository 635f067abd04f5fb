import pytest

from decision import Boolean, ConfigError, DecisionLayer, Mode, Settings
from decision.runtime.setup.config import load_settings


@pytest.fixture
def written(tmp_path):
    def write(content):
        path = tmp_path / "decision.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def test_unquoted_off_and_any_letter_case_are_modes(written):
    settings = load_settings(written("mode: active\nscenarios:\n  A: OFF\n  B: Shadow\n"))
    assert [settings.mode_of(name) for name in "ABC"] == [Mode.OFF, Mode.SHADOW, Mode.ACTIVE]


def test_a_policy_inherits_what_it_leaves_out():
    settings = load_settings(
        {
            "timeout-ms": 900,
            "guardrails": {"window": 50},
            "scenario-policies": {"A": {"margin": 0.1, "guardrails": {"enabled": False}}},
        }
    )
    policy = settings.policy_of("A")
    assert (policy.timeout_ms, policy.margin, policy.confidence_threshold) == (900, 0.1, 0.8)
    assert (policy.guardrails.window, policy.guardrails.enabled) == (50, False)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("timeout-mss: 5", "unknown key 'timeout-mss'; did you mean 'timeout-ms'?"),
        ("timeout-ms: 0", "timeout-ms: should be greater than or equal to 1"),
        ("timeout-ms: true", "timeout-ms: should be a number"),
        ("confidence-threshold: .nan", "confidence-threshold: should be"),
        ("mode: ON", "mode: should be 'OFF', 'SHADOW' or 'ACTIVE'"),
        (
            "scenario-policies: {A: {segments: plan}}",
            "scenario-policies.A.segments: should be a list",
        ),
        ("subject-url: 'javascript:{subject}'", "subject-url: should be an http"),
        ("mode: OFF\nmode: ACTIVE", 'line 2: found duplicate key "mode"'),
        ("mode: [", "line "),
        ("- mode", "should be a mapping"),
        ("shared-database: true", "shared-database needs PostgreSQL or MySQL"),
        ("database-url: oracle://u:hunter2@h/d", "database-url: should look like"),
        (
            "providers: {p: {type: rul}}",
            "providers.p.type: unknown type 'rul'; did you mean 'rule'",
        ),
        ("providers: {p: {rules: []}}", "providers.p.type: missing"),
        ("mode:\xa0OFF\ntimeout-ms: 5".encode(), "no-break spaces"),
        (b"mode: \xff\xfa", "save it as UTF-8"),
    ],
)
def test_a_mistake_gives_one_line_with_the_file_the_key_and_the_fix(written, content, cause):
    with pytest.raises(ConfigError) as caught:
        DecisionLayer(written(content))
    message = str(caught.value)
    assert cause in message
    assert "decision.yaml" in message
    assert "\n" not in message
    assert "hunter2" not in message


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(written, encoding):
    content = "# 设置\r\nmode: off\r\nscenarios:\r\n".encode(encoding)
    assert load_settings(written(content)).mode is Mode.OFF


def test_a_section_of_the_hosts_file_is_read_and_a_wrong_one_is_named(written):
    path = written("app:\n  name: shop\n  decision:\n    timeout-ms: 7\n")
    assert load_settings(path, section="app.decision").timeout_ms == 7
    with pytest.raises(ConfigError, match="did you mean 'decision'"):
        load_settings(path, section="app.decisions")


def test_a_missing_file_is_named():
    with pytest.raises(ConfigError, match=r"absent\.yaml: cannot be read"):
        DecisionLayer("absent.yaml")


def test_the_environment_names_the_file_and_beats_it(written, monkeypatch):
    monkeypatch.setenv("DECISION_CONFIG", str(written("timeout-ms: 5\nsample-rate: 0.5")))
    monkeypatch.setenv("DECISION_TIMEOUT_MS", "9")
    assert (load_settings().timeout_ms, load_settings().sample_rate) == (9, 0.5)
    monkeypatch.setenv("DECISION_TIMEOUT_MS", "soon")
    with pytest.raises(ConfigError, match="DECISION_TIMEOUT_MS"):
        load_settings()


def test_mode_off_in_the_environment_turns_every_scenario_off(monkeypatch):
    monkeypatch.setenv("DECISION_MODE", "off")
    with DecisionLayer(Settings(scenarios={"A": Mode.ACTIVE})) as layer:
        assert layer.scenario("A", Boolean("Yes?")).decide(True).mode is Mode.OFF


def test_a_configured_scenario_that_no_code_declares_is_reported(make_layer, caplog):
    layer = make_layer(scenarios={"APROVAL": "OFF"})
    layer.scenario("APPROVAL", Boolean("Yes?"))
    assert layer.ready()
    assert (
        "'APROVAL' is configured, but no code declares it; did you mean 'APPROVAL'" in caplog.text
    )


def test_a_blank_kill_file_is_none_and_not_the_current_folder(make_layer):
    assert make_layer(kill_file="").scenario("S", Boolean("Go?")).mode is Mode.SHADOW


def test_a_kill_file_may_be_in_the_home_folder(make_layer, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "stop").touch()
    assert make_layer(kill_file="~/stop").scenario("S", Boolean("Go?")).mode is Mode.OFF
