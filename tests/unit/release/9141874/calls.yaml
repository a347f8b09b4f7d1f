# Command lines and the exit status of each, written by hand. They run in order, in a copy of specs/.
--version: 0
--help: 0
"": 2
no-such-command: 2
init: 0
init --output first.yaml: 0
init -o first.yaml: 1
init --from-nodes missing.json: 1
check first.yaml --format text: 0
check missing.yaml teams/vision.yaml --format github: 1
check: 2
check minimal.yaml --format no-such-format: 2
build minimal.yaml --output missing --check: 1
build missing.yaml -o missing: 1
build minimal.yaml: 2
? budget minimal.yaml --format markdown --add-label job_id --add-label run=30m --add-label model_name=2 --pod-label app=50 --keep raw=3d --keep 5m=30d --keep 1h=5y --nodes train=4 --nodes main/train=4 --grow 1.5x --interval 15s
: 0
budget minimal.yaml --nodes no-such-pool=1: 1
budget minimal.yaml --grow 0: 2
diff minimal.yaml missing.yaml --format markdown: 1
diff minimal.yaml: 2
doctor minimal.yaml: 2
simulate: 2
test missing.yaml: 1
test minimal.yaml --charts missing: 2
