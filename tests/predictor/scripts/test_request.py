import pandas as pd
import pytest

from jobrisk.predictor import JobriskError, read_request


@pytest.fixture
def request_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(lines, options=None, environment=None):
        (tmp_path / "job.sh").write_bytes(f"#!/bin/bash\n{lines}\nsrun true\n".encode())
        return read_request("job.sh", options, environment or {})

    return read


def test_defaults(request_of, tmp_path):
    job = request_of("", {"user": "u"}).iloc[0].to_dict()
    assert job == {
        "user": "u",
        "name": "job.sh",
        "workdir": str(tmp_path),
        "nodes": 1,
        "cpus": 1,
        "gpus": 0,
        "directives": "slurm",
    }


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (
            "#SBATCH -J 'two words' -pshort --acco=physics",
            {"name": "two words", "partition": "short", "account": "physics"},
        ),
        ("#SBATCH -J a # -J b", {"name": "a"}),
        ('#SBATCH --job-name "a#$USER"', {"name": "a#$USER"}),
        ("#SBATCH -J a\n\n  # note\n#SBATCH -J b", {"name": "b"}),
        (" #SBATCH -J a\n##SBATCH -J b\n# SBATCH -J c", {"name": "job.sh"}),
        ("module load x\n#SBATCH -J late", {"name": "job.sh"}),
        ("#SBATCH --exclusive --mail-type END -o out.%j -HJ held --time-min=5", {"name": "held"}),
        ("#SBATCH -D /a/b/../c/", {"workdir": "/a/c"}),
        ("#SBATCH -N 2-4 --ntasks-per-node=3 -c 4 --mem=1G", {"nodes": 2, "cpus": 24, "mem_mb": 2_048}),
        ("#SBATCH -n 7 --ntasks-per-node=4 --mem-per-cpu=100", {"nodes": 2, "cpus": 7, "mem_mb": 700}),
        ("#SBATCH -N2 --gres=gpu:a100:2,tmp:9 --mem-per-gpu=1G", {"gpus": 4, "mem_mb": 4_096}),
        ("#SBATCH --gres=gpu", {"gpus": 1}),
        ("#SBATCH --gpus=v100:3 --cpus-per-gpu=2", {"gpus": 3, "cpus": 6}),
        (
            "#SBATCH -t 5\n#PBS -N old -l walltime=2:00:00,nodes=2:ppn=4",
            {"name": "old", "time_limit_s": 7_200, "cpus": 8},
        ),
        ("#SBATCH -H\n#BSUB -J lsf -n 3 -W 90 -M 2048", {"name": "lsf", "time_limit_s": 5_400, "mem_mb": 6}),
        ("#SBATCH -t 5 --ignore-pbs\n#PBS -l walltime=2:00:00", {"time_limit_s": 300}),
    ],
)
def test_directives(request_of, lines, expected):
    assert request_of(lines).iloc[0][list(expected)].to_dict() == expected


@pytest.mark.parametrize(
    ("text", "minutes"),
    [("90", 90), ("1:30", 2), ("1:30:00", 90), ("1-2", 1_560), ("1-2:03", 1_563), ("1-2:03:04", 1_564), ("0", None)],
)
def test_time_forms(request_of, text, minutes):
    limit = request_of(f"#SBATCH --time={text}")["time_limit_s"][0]
    assert pd.isna(limit) if minutes is None else limit == 60 * minutes


def test_options_beat_variables_which_beat_the_script(request_of):
    job = request_of(
        "#SBATCH -J script -p script -A script --mem-per-cpu=9G",
        {"job-name": "option", "mem": "1G"},
        {"SBATCH_JOB_NAME": "variable", "SBATCH_PARTITION": "variable"},
    ).iloc[0]
    assert job[["name", "partition", "account", "mem_mb"]].tolist() == ["option", "variable", "script", 1_024]


def test_each_component_of_a_heterogeneous_job_is_a_row(request_of):
    jobs = request_of("#SBATCH -J het -n1\n#SBATCH hetjob\n#SBATCH -n8")
    assert jobs[["name", "cpus"]].to_numpy().tolist() == [["het", 1], ["het", 8]]


def test_options_alone_say_only_what_they_say():
    assert read_request(options={"user": "u", "cpus": "4"}).to_dict("records") == [{"user": "u", "cpus": 4}]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("#SBATCH -J x\r", "line 2: schedulers refuse Windows"),
        ("\n#SBATCH --time=soon", "line 3: 'soon' is not a valid --time"),
        ("#SBATCH --mem", "line 2: --mem has no value"),
        ("#SBATCH -J 'open", "line 2: a quotation is not closed"),
    ],
)
def test_bad_scripts(request_of, lines, message):
    with pytest.raises(JobriskError, match=f"job.sh, {message}"):
        request_of(lines)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (
            "#PBS -N md -q work@server -A phys\n#PBS -l select=2:ncpus=8:ngpus=1:mem=4gb\n#PBS -l walltime=90",
            {
                "name": "md",
                "partition": "work",
                "account": "phys",
                "cpus": 16,
                "gpus": 2,
                "mem_mb": 8_192,
                "time_limit_s": 90,
            },
        ),
        (
            "#PBS -l nodes=2:ppn=4,pmem=1gb,walltime=2:00:00",
            {"nodes": 2, "cpus": 8, "mem_mb": 8_192, "time_limit_s": 7_200},
        ),
        ("#PBS -l nodes=2,mem=3gb -d /scratch", {"nodes": 2, "mem_mb": 3_072, "workdir": "/scratch"}),
        ("#PBS -J 1-9:2\ntrue\n#PBS -N late", {"job_id": "1_[1-9:2]", "name": "job.sh"}),
    ],
)
def test_a_script_with_only_pbs_lines_is_read_as_qsub_would(request_of, lines, expected):
    assert request_of(lines).iloc[0][list(expected)].to_dict() == expected


def test_memory_for_each_node_fixes_the_number_of_nodes():
    assert read_request(options={"user": "u", "mem": 512}).to_dict("records") == [
        {"user": "u", "nodes": 1, "mem_mb": 512}
    ]


def test_an_unknown_option_is_refused():
    with pytest.raises(JobriskError, match="unknown option 'name'"):
        read_request(options={"name": "relax"})
