# Starts the study, or goes on with it if an earlier job has left it on the volume, and exports the winner.
set -e
if tuner show nightly > /dev/null 2>&1; then
    tuner resume nightly
else
    tuner run /study/study.yaml --ray-address auto
fi
tuner export nightly --out /data/export --force
tuner report nightly --out /data/report.html
