<configuration>
  <crm_config>
    <cluster_property_set id="cib-bootstrap-options">
      <nvpair id="lunar-stonith" name="stonith-enabled" value="true"/>
      {{- /* Twice the watchdog's own, so that a host that is cut off has been reset when the other takes over. */}}
      <nvpair id="lunar-watchdog" name="stonith-watchdog-timeout" value="20s"/>
      <nvpair id="lunar-no-quorum" name="no-quorum-policy" value="fence"/>
      <nvpair id="lunar-fence-reaction" name="fence-reaction" value="panic"/>
      {{- /* I/O that waits counts as load, for which Pacemaker would take one step at a time. */}}
      <nvpair id="lunar-no-throttle" name="load-threshold" value="0%"/>
      <nvpair id="lunar-actions" name="node-action-limit" value="8"/>
    </cluster_property_set>
  </crm_config>
  <rsc_defaults>
    <meta_attributes id="lunar-defaults">
      <nvpair id="lunar-threshold" name="migration-threshold" value="2"/>
      <nvpair id="lunar-failure-timeout" name="failure-timeout" value="2min"/>
    </meta_attributes>
  </rsc_defaults>
  <resources>
    <clone id="lunar-disks">
      <meta_attributes id="lunar-disks-meta">
        <nvpair id="lunar-disks-promotable" name="promotable" value="true"/>
        <nvpair id="lunar-disks-max" name="clone-max" value="2"/>
      </meta_attributes>
      <primitive id="lunar-disk" class="ocf" provider="linbit" type="drbd">
        <instance_attributes id="lunar-disk-settings">
          <nvpair id="lunar-disk-name" name="drbd_resource" value="lunar"/>
          {{- /* 0 means never: for a disk that is merely Consistent, and for one that only has a good peer. */}}
          <nvpair id="lunar-disk-scores" name="adjust_master_score" value="0 0 1000 10000"/>
          <nvpair id="lunar-disk-quiet" name="ignore_missing_notifications" value="true"/>
        </instance_attributes>
        <operations>
          <op id="lunar-disk-start" name="start" interval="0" timeout="240s"/>
          <op id="lunar-disk-stop" name="stop" interval="0" timeout="100s"/>
          <op id="lunar-disk-promote" name="promote" interval="0" timeout="240s"/>
          <op id="lunar-disk-demote" name="demote" interval="0" timeout="60s"/>
          <op id="lunar-disk-active" name="monitor" role="Promoted" interval="20s" timeout="240s"/>
          <op id="lunar-disk-standby" name="monitor" role="Unpromoted" interval="15s" timeout="240s"/>
        </operations>
      </primitive>
    </clone>
    <clone id="lunar-links">
      <primitive id="lunar-link" class="ocf" provider="lunar" type="link">
        <operations>
          <op id="lunar-link-monitor" name="monitor" interval="5s" timeout="60s"/>
        </operations>
      </primitive>
    </clone>
{{- range .Addresses}}
    <primitive id="lunar-address-{{.}}" class="ocf" provider="heartbeat" type="IPaddr2">
      <instance_attributes id="lunar-address-{{.}}-settings">
        <nvpair id="lunar-address-{{.}}-ip" name="ip" value="{{.}}"/>
      </instance_attributes>
      <operations>
        <op id="lunar-address-{{.}}-start" name="start" interval="0" timeout="60s"/>
        <op id="lunar-address-{{.}}-stop" name="stop" interval="0" timeout="60s"/>
        <op id="lunar-address-{{.}}-monitor" name="monitor" interval="60s" timeout="60s"/>
      </operations>
    </primitive>
{{- end}}
    <primitive id="lunar-array" class="ocf" provider="lunar" type="array">
      <operations>
        <op id="lunar-array-start" name="start" interval="0" timeout="300s"/>
        <op id="lunar-array-stop" name="stop" interval="0" timeout="90s" on-fail="fence"/>
        <op id="lunar-array-monitor" name="monitor" interval="10s" timeout="60s"/>
      </operations>
    </primitive>
  </resources>
  <constraints>
    <rsc_location id="lunar-preferred" rsc="lunar-disks">
      <rule id="lunar-preferred-rule" role="Promoted" score="500">
        <expression id="lunar-preferred-test" attribute="{{.Preferred}}" operation="defined"/>
        <expression id="lunar-preferred-in-sync" attribute="master-lunar-disk" operation="eq" value="10000"/>
      </rule>
    </rsc_location>
    <rsc_colocation id="lunar-array-with-disk" rsc="lunar-array" with-rsc="lunar-disks" with-rsc-role="Promoted" score="INFINITY"/>
    <rsc_order id="lunar-array-after-disk" first="lunar-disks" first-action="promote" then="lunar-array" then-action="start"/>
{{- /* The order is optional, so that a host with one dead network still serves on the others. */}}
{{- range .Addresses}}
    <rsc_colocation id="lunar-address-{{.}}-with-disk" rsc="lunar-address-{{.}}" with-rsc="lunar-disks" with-rsc-role="Promoted" score="INFINITY"/>
    <rsc_order id="lunar-array-after-{{.}}" first="lunar-address-{{.}}" then="lunar-array" kind="Optional"/>
{{- end}}
  </constraints>
</configuration>
