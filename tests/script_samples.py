"""Job scripts with and without a mistake. tests/slurm/test_scripts.py submits each one, so its label is known.

A script works if Slurm takes it, it completes, it prints nothing, and `work` has run to its end.
"""

BASH = "#!/bin/bash\n#SBATCH -t 5\n"
NAMED = '[ "$SLURM_JOB_NAME" = wanted ] && ./work\n'

FAULTY = {
    "line-ends": ["#!/bin/bash\r\n#SBATCH -t 5\r\n./work\r\n", "#!/bin/bash\r#SBATCH -t 5\r./work\r"],
    "first-line": [
        "#SBATCH -t 5\n./work\n",
        " #!/bin/bash\n#SBATCH -t 5\n./work\n",
        "\ufeff#!/bin/bash\n#SBATCH -t 5\n./work\n",
        "#!/bin/bahs\n#SBATCH -t 5\n./work\n",
        "#!/usr/bin/env bahs\n#SBATCH -t 5\n./work\n",
    ],
    "unread-directive": [
        f"{BASH}set -e\n#SBATCH -J wanted\n{NAMED}",
        f"{BASH}  #SBATCH -J wanted\n{NAMED}",
        f"{BASH}#SBACTH -J wanted\n{NAMED}",
    ],
    "bad-directive": [
        f"{BASH}#SBATCH {option}\n./work\n"
        for option in ("--cpu-per-task=2", "-time=5", "-J my job", "\u2013\u2013mem=1G", "--workdir=.", "--mem = 1G")
    ],
    "bad-value": [
        f"{BASH}#SBATCH {option}\n./work\n"
        for option in ("-t 3h", "--mem=2.5G", "--array=1..9", "--mem=1G --mem-per-cpu=1G", "-n two", "-N 2-1")
    ],
    "variable-in-directive": [f"{BASH}#SBATCH -c $CORES\n./work\n", f"{BASH}#SBATCH -D $HOME/data\n../work\n"],
    "log-folder": [f"{BASH}#SBATCH -o input.txt/%j.log\n./work\n"],
    "start-folder": [f"{BASH}#SBATCH --chdir=nowhere\n./work\n"],
    "missing-file": [
        f"{BASH}{line}\n"
        for line in (
            "./work < in.txt",
            "cd date\n./work",
            "source env/bin/activate\n./work",
            "echo starting > /dev/null\npython3 fit.py\n./work",
            "./a.out",
            "./work > nodir/log",
            'cd "$SLURM_SUBMIT_DIR/data"\n./work',
            "input=in.txt\nsrun ./work < $input",
        )
    ],
    "not-executable": [f"{BASH}./plain.sh\n", f"{BASH}srun ./plain.sh\n"],
    "beside-the-script": [f'{BASH}. "$(dirname "$0")/plain.sh"\n', f'{BASH}cd "$(dirname "$0")"\n./work\n'],
    "command-not-found": [f"{BASH}mpirnu ./work\n", f"{BASH}work\n", f"{BASH}srun pyhton3 -c 1\n./work\n"],
    "syntax": [f"{BASH}if true; then\n./work\n", f'{BASH}echo "open\n./work\n', f"{BASH}./work <your input>\n"],
    "broken-continuation": [
        f"{BASH}./work --a 1\n  --b 2\n",
        f"{BASH}./work --a 1 \\ \n  --b 2\n",
        f"{BASH}./work --a 1 \\\n  # --c 3 \\\n  --b 2\n",
    ],
    "blanks-around-equals": [f"{BASH}N = 8\n./work\n", f"{BASH}export N = 8\n./work\n", f"{BASH}N= 8\n./work\n"],
    "unset-variable": [f"{BASH}set -u\n./work ${name}\n" for name in ("SLURM_ARRAY_TASK_ID", "SLURM_CPUS_PER_TASK")],
    "left-in-background": [f"{BASH}./work 60 &\n"],
    "step-too-large": [f"{BASH}#SBATCH -n 4\nsrun -n 16 ./work\n", f"{BASH}#SBATCH -N 1\nsrun -N 2 ./work\n"],
}

HEALTHY = [
    f"{BASH}\n# a remark\n##SBATCH --nonsense\n# SBATCH --nonsense\n#SBATCH -J wanted\n{NAMED}",
    f"{BASH}cat > inner.sh <<'END'\n#!/bin/bash\n#SBATCH -N 4\nN = 8\nEND\n./work\n",
    f"{BASH}#SBATCH --job-n wanted --tasks-per-node 1  # costs $5\n{NAMED}",
    f'{BASH}#SBATCH -J "my job" --mem=1GB -t 1-0 --mail-type=end,fail -t 9\n./work\n',
    f"{BASH}#SBATCH -o data/%x-%j.out -e /dev/null\n./work\n",
    f"{BASH}#SBATCH --chdir=data\n../work < ../input.txt\n",
    "#!/usr/bin/env -S bash -e\n#SBATCH -t 5\n./work\n",
    "#!/usr/bin/python3\n#SBATCH -t 5\nimport os\nN = 8\nos.system('./work')\n",
    f"{BASH}mkdir -p out/a\ncd out/a\ntouch in.txt\n../../work < in.txt > log\n",
    f'{BASH}python3 -c \'open("made.txt", "w")\'\n./work < made.txt\n',
    f"{BASH}[ -f local.sh ] && source local.sh\nif [ -d old ]; then cd old; fi\n./work\n",
    f"{BASH}cd old 2> /dev/null || true\n./work\n",
    f"{BASH}for n in 1 2; do [ $n = 2 ] && ./work < turn.txt; touch turn.txt; done\n",
    f"{BASH}pushd data > /dev/null\n../work\npopd > /dev/null\n./work < input.txt\n",
    f"{BASH}python3 -m json.tool --help > /dev/null\n./work\n",
    f"{BASH}export PATH=$PWD:$PATH\nwork\n",
    f"{BASH}go_on() {{ ./work; }}\ngo_on\n",
    f"{BASH}command -v mpirnu > /dev/null && mpirnu ./work\nsrun work\n",
    f"{BASH}#SBATCH -N 2 --ntasks-per-node=2\nsrun -n 4 ./work\n",
    f"{BASH}#SBATCH -n 1 -c 4\nsrun -n 4 -c 1 ./work\n",
    f"{BASH}#SBATCH -n 1\nsrun --overcommit -n 4 ./work\nsrun ./work -n 99\n",
    f"{BASH}./work --a 1 \\\n  --b 2 |\n  cat &&\n  true\n",
    f"{BASH}shopt -s extglob\na=(1 2)\n[[ a = a ]] && (( n = 1 ))\nls !(x) > /dev/null\n./work < <(cat <<< a)\n",
    f"{BASH}echo N = 8 > /dev/null\nawk 'BEGIN {{ n = 8 }}'\nN= ./work\n",
    f"{BASH}set -u\n./work x${{SLURM_ARRAY_TASK_ID:-1}} x$SLURM_JOB_ID\n",
    f"{BASH}#SBATCH -c 2\nset -u\n./work x$SLURM_CPUS_PER_TASK\n",
    f"{BASH}bash plain.sh\nchmod +x plain.sh\n./plain.sh\n",
    f'{BASH}echo "$0" > /dev/null\n. "$SLURM_SUBMIT_DIR/plain.sh"\n',
    f"{BASH}./work 1 &\n./work 1 &\nwait\n",
    f"{BASH}sleep 9 &\n./work\n",
    f"{BASH}./work\nexit 0\nthis is never run (\n",
    f"{BASH}./work\necho '#SBATCH --mem=2.5G' > /dev/null\n",
]

SAMPLES = [(rule, text) for rule, texts in FAULTY.items() for text in texts] + [(None, text) for text in HEALTHY]


def laid_out(folder, text):
    """Writes the script, and the files that the samples use. `work N` first sleeps for N seconds."""
    (folder / "data").mkdir(parents=True)
    work = f'#!/bin/sh\ncase $1 in [0-9]*) sleep "$1";; esac\ntouch {folder}/worked\n'
    for name, content in {"job.sh": text, "work": work, "plain.sh": work, "input.txt": "1\n"}.items():
        (folder / name).write_bytes(content.encode())
    (folder / "work").chmod(0o755)
    return folder / "job.sh"
