<pacemaker-result api-version="2.38" request="crm_mon --output-as=xml --inactive --exclude=all --include=dc,nodes,resources">
  <summary>
    <current_dc present="true" version="3.0.0-3.0.0" name="pair2" id="2" with_quorum="true" mixed_version="false"/>
  </summary>
  <nodes>
    <node name="pair1" id="1" online="false" standby="false" standby_onfail="false" maintenance="false" pending="false" unclean="true" health="green" shutdown="false" expected_up="true" is_dc="false" resources_running="6" type="member"/>
    <node name="pair2" id="2" online="true" standby="false" standby_onfail="false" maintenance="false" pending="false" unclean="false" health="green" feature_set="3.20.0" shutdown="false" expected_up="true" is_dc="true" resources_running="2" type="member"/>
  </nodes>
  <resources>
    <clone id="lunar-disks" multi_state="true" unique="false" maintenance="false" managed="true" disabled="false" failed="false" failure_ignored="false">
      <resource id="lunar-disk" resource_agent="ocf:linbit:drbd" role="Unpromoted" active="true" orphaned="false" blocked="false" maintenance="false" managed="true" failed="false" failure_ignored="false" nodes_running_on="1">
        <node name="pair2" id="2" cached="true"/>
      </resource>
      <resource id="lunar-disk" resource_agent="ocf:linbit:drbd" role="Promoted" active="true" orphaned="false" blocked="false" maintenance="false" managed="true" failed="false" failure_ignored="false" nodes_running_on="1">
        <node name="pair1" id="1" cached="false"/>
      </resource>
    </clone>
    <clone id="lunar-links" multi_state="false" unique="false" maintenance="false" managed="true" disabled="false" failed="false" failure_ignored="false">
      <resource id="lunar-link" resource_agent="ocf:lunar:link" role="Started" active="true" orphaned="false" blocked="false" maintenance="false" managed="true" failed="false" failure_ignored="false" nodes_running_on="1">
        <node name="pair2" id="2" cached="true"/>
      </resource>
      <resource id="lunar-link" resource_agent="ocf:lunar:link" role="Started" active="true" orphaned="false" blocked="false" maintenance="false" managed="true" failed="false" failure_ignored="false" nodes_running_on="1">
        <node name="pair1" id="1" cached="false"/>
      </resource>
    </clone>
    <resource id="lunar-address-192.0.2.30" resource_agent="ocf:heartbeat:IPaddr2" role="Started" active="true" orphaned="false" blocked="false" maintenance="false" managed="true" failed="false" failure_ignored="false" nodes_running_on="1">
      <node name="pair1" id="1" cached="false"/>
    </resource>
    <resource id="lunar-address-198.51.100.30" resource_agent="ocf:heartbeat:IPaddr2" role="Started" active="true" orphaned="false" blocked="false" maintenance="false" managed="true" failed="false" failure_ignored="false" nodes_running_on="1">
      <node name="pair1" id="1" cached="false"/>
    </resource>
    <resource id="lunar-address-203.0.113.30" resource_agent="ocf:heartbeat:IPaddr2" role="Started" active="true" orphaned="false" blocked="false" maintenance="false" managed="true" failed="false" failure_ignored="false" nodes_running_on="1">
      <node name="pair1" id="1" cached="false"/>
    </resource>
    <resource id="lunar-array" resource_agent="ocf:lunar:array" role="Started" active="true" orphaned="false" blocked="false" maintenance="false" managed="true" failed="false" failure_ignored="false" nodes_running_on="1">
      <node name="pair1" id="1" cached="false"/>
    </resource>
  </resources>
  <status code="0" message="OK"/>
</pacemaker-result>
