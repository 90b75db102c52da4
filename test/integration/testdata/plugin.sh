#!/bin/sh
# An exec credential plugin. It stands in for the cloud providers' own, which need their clouds.
# In the folder $1, it does what the file mode says. RUN in the credential becomes the number of this run.
cd "$1" || exit
echo $$ >>runs
case $(cat mode) in
fail) exit 7 ;;
hang) exec sleep 600 ;;
garble) cut -c 2- credential ;;
*) sed "s/RUN/$(wc -l <runs)/" credential ;;
esac
