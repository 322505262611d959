# Copy this to .github/workflows/unseat.yml, in a repository that holds unseat.toml.
#
# A runner's disk does not outlive its job, and a hook that has run must never be forgotten. So the
# ledger is in PostgreSQL, where each event is committed before its hook starts, and the windows are
# in S3 (docs/teams.md). Cut a window and promote the first champion there before the first run.
name: unseat

on:
  schedule:
    - cron: "17 * * * *" # hourly: check for harm, and advance the waiting challengers
    - cron: "47 5 * * 1" # weekly: also monitor the champion, and submit a new challenger
  workflow_dispatch:

concurrency:
  group: unseat
  queue: max # by default, a new run cancels the one that is pending

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    env:
      UNSEAT_WORKSPACE: ${{ secrets.UNSEAT_WORKSPACE }} # postgresql://...
      AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
      AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"

      - name: Install
        id: install
        run: |
          : "${UNSEAT_WORKSPACE:?Set the secret UNSEAT_WORKSPACE.}"
          pip install -r requirements.txt # which names unseat[postgres,s3]
          unseat --version # if the package is missing, Python's exit code 1 would read as "rejected"

      - name: Fetch the logs and the models
        id: fetch
        run: ./fetch # yours: it puts them at the paths in the policy and the ledger

      # The next three steps run even if another has failed.
      # Exit codes 1 (rejected) and 3 (held, or an invalid test) are results. Others fail the job.
      - name: Advance
        if: ${{ !cancelled() && steps.install.outcome == 'success' }}
        run: unseat gate --markdown --html report.html >> "$GITHUB_STEP_SUMMARY" || [[ $? == [13] ]]

      # Exit code 1 (demoted) is a result. 3 (a reading is overdue) fails the job.
      - name: Monitor
        if: ${{ !cancelled() && steps.install.outcome == 'success' && github.event.schedule != '17 * * * *' }}
        run: unseat monitor --markdown >> "$GITHUB_STEP_SUMMARY" || [[ $? == 1 ]]

      - name: Train and submit
        if: ${{ !cancelled() && steps.fetch.outcome == 'success' && github.event.schedule != '17 * * * *' }}
        run: |
          weights="models/$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT" # a re-run keeps its run id
          unseat window exclude --log logs/queries --out train.parquet
          ./train train.parquet "$weights" # yours: it also uploads the weights for ./fetch
          unseat gate model.py:suggest --artifact "$weights" --training-data train.parquet \
            --markdown --html report.html >> "$GITHUB_STEP_SUMMARY" || [[ $? == [13] ]]

      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: report-${{ github.run_attempt }}
          path: report.html
