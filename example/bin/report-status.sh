#!/bin/sh
echo "$CRONTAB_SLOT: $(cat feeds/*.txt | wc -l) stories in the feeds for the $EDITION edition"
