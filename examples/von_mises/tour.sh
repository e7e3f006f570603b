#!/usr/bin/env bash
# Every command on a von-mises feature. Run it in an empty folder, once the package is installed.
set -euo pipefail
here=$(dirname "$0")
spec=$here/shifts.yaml data=$here/shifts.csv

bayesdsl fit "$spec" "$data" -o shifts.bayes
bayesdsl merge shifts.bayes shifts.bayes --again -o twice.bayes
bayesdsl show shifts.bayes
bayesdsl explain shifts.bayes "$data" --row 0
bayesdsl evaluate "$spec" "$data" --min accuracy=0.85
bayesdsl drift shifts.bayes "$data"
bayesdsl check "$spec" --data "$data" --examples 5
bayesdsl report "$spec" "$data" -o shifts.html
bayesdsl export shifts.bayes --dialect sqlite --table log -o shifts.sql
bayesdsl schema | grep -c von-mises
