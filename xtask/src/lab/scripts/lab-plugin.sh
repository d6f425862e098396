#!/bin/sh
# The last CNI plugin of the chain, and so the first on DEL. It does nothing unless sabotaged.
config=$(cat)
case $CNI_COMMAND in
VERSION)
    echo '{"cniVersion":"1.0.0","supportedVersions":["0.4.0","1.0.0"]}'
    ;;
ADD)
    # The runtime sorts the keys, so prevResult is followed by nothing but the type.
    result=${config#*'"prevResult":'}
    printf '%s\n' "${result%',"type":'*}"
    ;;
DEL)
    if [ -f "/run/lab/sabotage-cni/$CNI_CONTAINERID" ]; then
        . "/run/lab/sabotage-cni/$CNI_CONTAINERID"
    fi
    ;;
esac
